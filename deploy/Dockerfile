# The site. From the repository's root: docker build --file deploy/Dockerfile .

ARG PYTHON=python:3.11.14-slim-bookworm

FROM $PYTHON AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
ARG TORCH_BUILD=cpu
WORKDIR /source
COPY deploy/constraints.txt .
# Torch's own index may lack our other pins, so they apply in the second step.
RUN python -m venv /opt/barnraise && /opt/barnraise/bin/pip install \
    --index-url https://download.pytorch.org/whl/$TORCH_BUILD "$(grep ^torch== constraints.txt)"
COPY LICENSE README.md pyproject.toml hatch_build.py build.mjs package*.json .npmrc ./
COPY frontend frontend
COPY worker_wasm worker_wasm
COPY trainer_native trainer_native
COPY web web
RUN /opt/barnraise/bin/pip install --constraint constraints.txt ".[server]"

FROM $PYTHON
RUN apt-get update && apt-get install --yes --no-install-recommends curl \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home barnraise && install -d -o barnraise -m 700 /data
COPY --from=build /opt/barnraise /opt/barnraise
ENV PATH=/opt/barnraise/bin:$PATH BARNRAISE_DATA_DIR=/data PYTHONUNBUFFERED=1
USER barnraise
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["barnraise"]
CMD ["serve", "--host", "0.0.0.0"]

# The agent. From the repository's root: docker build --file deploy/agent.Dockerfile .

ARG PYTHON=python:3.11.14-slim-bookworm

FROM $PYTHON AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 BARNRAISE_SKIP_FRONTEND=1
# Or one for a GPU, such as cu130. docs/installing.md lists them.
ARG TORCH_BUILD=cpu
WORKDIR /source
COPY deploy/constraints.txt .
# Torch's own index may lack our other pins, so they apply in the second step.
RUN python -m venv /opt/barnraise && /opt/barnraise/bin/pip install \
    --index-url https://download.pytorch.org/whl/$TORCH_BUILD "$(grep ^torch== constraints.txt)"
COPY LICENSE README.md pyproject.toml hatch_build.py ./
COPY trainer_native trainer_native
COPY web web
RUN /opt/barnraise/bin/pip install --constraint constraints.txt .

FROM $PYTHON
RUN useradd --uid 10001 --create-home barnraise && install -d -o barnraise -m 700 /data
COPY --from=build /opt/barnraise /opt/barnraise
ENV PATH=/opt/barnraise/bin:$PATH BARNRAISE_HOME=/data PYTHONUNBUFFERED=1
USER barnraise
VOLUME /data
ENTRYPOINT ["barnraise"]
CMD ["run"]

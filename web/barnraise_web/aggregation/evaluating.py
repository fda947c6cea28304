"""Measuring a checkpoint on the whole held-out part. No round waits for this."""

from tokenizers import Tokenizer

from barnraise.data.shards import read_shard
from barnraise.models.building import build_model
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import load_into
from barnraise.training.evaluating import mean_loss, write_sample
from barnraise_web.aggregation.storing import files_of
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Version
from barnraise_web.runs.services.lifecycle import record_evaluation


@jobs.handler("evaluate", at_once=1)
def evaluate(version_id: str) -> None:
    version = Version.objects.select_related("run").get(pk=version_id)
    run = version.run
    model = build_model(run.plan.architecture)
    load_into(model, TensorFile(files_of(run, version).weights))
    shards = (read_shard(run.store.path(shard.hash)) for shard in run.shards.filter(held_out=True))
    files = {file["name"]: file["hash"] for file in run.companion_files}
    tokenizer = Tokenizer.from_buffer(run.store.read(files["tokenizer.json"]))
    sample = write_sample(model, tokenizer, run.plan.context)
    record_evaluation(version, mean_loss(model, shards), sample)

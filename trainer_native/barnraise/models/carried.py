"""This module reads which run, on any site, an uploaded model says that it carries on from."""

from pathlib import Path

from pydantic import ValidationError

from barnraise.models.folders import read_json, refuse
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import weights_hash
from barnraise.protocol.blueprint import CarriedFrom
from barnraise.protocol.log import CARRIED, BrokenLogError, Carried, hash_of, read_entry


def carried_from(source: Path, name: str, weights: Path) -> CarriedFrom | None:
    if not (table := read_json(source / CARRIED, name)):
        return None
    try:
        carried = Carried.model_validate(table)
        entry = read_entry(carried.entry)
    except (ValidationError, BrokenLogError):
        refuse(f"{name} has a damaged {CARRIED}. Repeat `barnraise carry-on`.")
    return CarriedFrom(
        url=carried.url,
        version=entry.number,
        entry=hash_of(carried.entry.text),
        fingerprint=carried.entry.fingerprint,
        same_weights=weights_hash(TensorFile(weights)) == entry.hash,
    )

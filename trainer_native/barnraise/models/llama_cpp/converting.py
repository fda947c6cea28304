"""This module writes the GGUF file and the Modelfile of a published folder."""

from pathlib import Path

from barnraise.data.routes import TOKENIZER
from barnraise.data.spelling import Speller
from barnraise.data.tokenizing import load_tokenizer
from barnraise.models.folders import read_json
from barnraise.models.llama_cpp.families import decoder_of, describe_model, usable_context
from barnraise.models.llama_cpp.modelfile import modelfile
from barnraise.models.llama_cpp.tensors import StoredTensors, planned_tensors
from barnraise.models.llama_cpp.vocabulary import Vocabulary
from barnraise.models.portable import CONFIG
from barnraise.models.voices import voice_in
from barnraise.protocol.exports import GGUF, MODELFILE


def write_gguf(source: Path, target: Path, name: str) -> None:
    """Convert the folder `source` into a GGUF file and a Modelfile in `target`.

    The matrices keep their precision. Nothing is left in `target` if the model is refused.
    """
    import gguf

    config = read_json(source / CONFIG, name)
    model, family = decoder_of(config)
    voice = voice_in(source, config, name)
    speller = Speller(load_tokenizer(source / TOKENIZER), voice)
    vocabulary = Vocabulary(load_tokenizer(source / TOKENIZER), speller, bool(voice.template))
    instructions = modelfile(vocabulary, usable_context(model))
    stored = StoredTensors(source)
    tensors = planned_tensors(stored, model, family)

    writer = gguf.GGUFWriter(draft := target / f"{GGUF}.part", family)
    writer.add_name(name)
    kinds = {"F32": "ALL_F32", "F16": "MOSTLY_F16", "BF16": "MOSTLY_BF16"}
    writer.add_file_type(gguf.LlamaFileType[kinds[stored.precision]])
    describe_model(writer, model)
    vocabulary.describe(writer, model.outputs)
    for tensor in tensors:
        kind = gguf.GGMLQuantizationType[tensor.precision]
        writer.add_tensor_info(tensor.name, tensor.shape, tensor.dtype, tensor.size, kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(tensor.values())
        writer.close()
        draft.replace(target / GGUF)
    finally:
        writer.close()
        draft.unlink(missing_ok=True)
    (target / MODELFILE).write_bytes(instructions.encode())

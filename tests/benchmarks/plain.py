"""Baselines and measures in plain torch and transformers, with none of Barnraise's training."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from barnraise.models.building import library_config


def split_text(path, held_out):
    text = path.read_text(encoding="utf-8")
    cut = int(len(text) * (1 - held_out))
    return text[:cut], text[cut:]


@torch.no_grad()
def windowed_loss(model, tokens, context):
    """Over windows that do not overlap, by the library's own loss."""
    windows = torch.tensor(tokens[: len(tokens) // context * context]).view(-1, context)
    losses = [model(input_ids=part, labels=part).loss * len(part) for part in windows.split(64)]
    return float(sum(losses) / len(windows))


def exported_loss(folder, text, context):
    tokens = AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    return windowed_loss(AutoModelForCausalLM.from_pretrained(folder), tokens, context)


def train_alone(plan, text, steps, learning_rate):
    """Ordinary AdamW on the bytes of `text`. Yields the model at first, and after each step."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(library_config(plan.architecture))
    optimiser = torch.optim.AdamW(
        model.parameters(), learning_rate, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 30, 1, 0.05 + 0.95 * (1 - step / steps) / 0.3)
    )
    windows = torch.tensor(list(text.encode())).unfold(0, plan.context + 1, 1)
    yield model
    for _ in range(steps):
        rows = windows[torch.randint(len(windows), (plan.batch,))]
        logits = model(input_ids=rows[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        yield model


@torch.no_grad()
def answer_loss(model, tokenizer, chats):
    """On each chat's last answer, up to the token that ends it."""
    total = count = 0
    for turns in chats:
        asked = tokenizer.apply_chat_template(turns[:-1], add_generation_prompt=True)["input_ids"]
        whole = tokenizer.apply_chat_template(turns)["input_ids"]
        tokens = torch.tensor([whole[: whole.index(tokenizer.eos_token_id, len(asked)) + 1]])
        labels, answered = tokens.clone(), tokens.shape[1] - len(asked)
        labels[0, : len(asked)] = -100
        total += model(input_ids=tokens, labels=labels).loss.item() * answered
        count += answered
    return total / count

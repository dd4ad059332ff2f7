"""Prefills a prompt in one process and decodes it in another. The KV cache crosses by pages.

It needs torch and transformers, and checks the tokens against those of one process alone.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import sys
from typing import Any

import torch
import transformers

import farpoint as fp

PAGE_TOKENS = 4
POOL_PAGES = 256
PROMPT = "The cache of a transformer holds the keys and the values of every token, so that"
PATIENCE = 600  # The other side may still be loading its model.


def load(name: str) -> Any:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    return transformers.AutoModelForCausalLM.from_pretrained(name).eval()


def pool_shape(model: Any) -> tuple[int, ...]:
    """One layer's pool. A page holds the keys and values of a few tokens."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    return POOL_PAGES, PAGE_TOKENS, 2, heads, config.hidden_size // config.num_attention_heads


def slots(pages: list[int], tokens: int) -> tuple[Any, Any]:
    """The page of each token, and its place in that page."""
    positions = torch.arange(tokens)
    return torch.tensor(pages)[positions // PAGE_TOKENS], positions % PAGE_TOKENS


def prefill(model_name: str, name: str, decoder: str) -> None:
    model = load(model_name)
    pool = [torch.zeros(pool_shape(model), dtype=model.dtype)
            for _ in range(model.config.num_hidden_layers)]
    with fp.Node(name) as node:
        memory = node.register_memory(pool)
        ep = node.connect(decoder, timeout=PATIENCE).wait()
        remote = ep.open("kv").wait()
        job = json.loads(node.next_notification().wait(PATIENCE).payload)

        output = model(torch.tensor([job["prompt"]]), use_cache=True)
        pages = random.sample(range(POOL_PAGES), len(job["pages"]))
        for layer, cached in zip(pool, output.past_key_values.layers):
            both = torch.stack([cached.keys[0], cached.values[0]])  # [2, heads, tokens, width]
            layer[slots(pages, len(job["prompt"]))] = both.permute(2, 0, 1, 3)
        first_token = int(output.logits[0, -1].argmax())
        ep.put_pages(memory, remote, pages, job["pages"], grant=job["grant"],
                     notify=str(first_token)).wait()


def decode(model: Any, name: str, prefiller: str, prompt: list[int], count: int) -> list[int]:
    with fp.Node(name) as node:
        kv = node.allocate("kv", [pool_shape(model)] * model.config.num_hidden_layers,
                           dtype=model.dtype)
        pages = random.sample(range(POOL_PAGES), math.ceil(len(prompt) / PAGE_TOKENS))
        grant = kv.grant()
        job = {"prompt": prompt, "pages": pages, "grant": grant.id}
        node.connect(prefiller, timeout=PATIENCE).wait().notify(json.dumps(job)).wait()
        try:
            tokens = [int(node.next_notification().wait(PATIENCE).payload)]
        finally:
            grant.revoke().wait()  # Whatever has happened, no more bytes can land in these pages.

        cache = transformers.DynamicCache()
        for index, region in enumerate(kv.regions):
            keys, values = torch.from_dlpack(region)[slots(pages, len(prompt))].permute(1, 2, 0, 3)
            cache.update(keys[None], values[None], index)
        print(f"{len(pages)} pages of {len(kv.regions)} layers came from another process")
    while len(tokens) < count:
        logits = model(torch.tensor([tokens[-1:]]), past_key_values=cache).logits
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=20)
    options = parser.parse_args()
    prefiller, decoder = f"prefill-{os.getpid()}", f"decode-{os.getpid()}"
    # Nothing has started a thread yet, so a fork is safe, and it saves importing torch again.
    child = multiprocessing.get_context("fork").Process(
        target=prefill, args=(options.model, prefiller, decoder), daemon=True)
    child.start()

    model = load(options.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt)
    tokens = decode(model, decoder, prefiller, prompt, options.tokens)
    child.join()
    print(options.prompt + tokenizer.decode(tokens))

    inputs = torch.tensor([prompt])
    alone = model.generate(inputs, attention_mask=torch.ones_like(inputs), do_sample=False,
                           max_new_tokens=options.tokens)[0, len(prompt):].tolist()
    same = tokens[:len(alone)] == alone  # `generate` stops at the end of the text.
    print(f"the {len(alone)} tokens {'equal' if same else 'DIFFER FROM'} those of one process")
    return 0 if same and child.exitcode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())

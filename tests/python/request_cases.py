"""The runs of test_requests.py. Each is in a fork, so that one import of PyTorch serves all of them."""

import asyncio
import json
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

import torch
import torch._dynamo
from forked import in_a_fork
from torch import nn

import torchpulse

DEVICE = sys.argv[1]
WORDS, WIDTH = 50, 16


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, ids, cache=None, labels=None):
        states = self.embed(ids) if cache is None else torch.cat([cache, self.embed(ids)], 1)
        return self.head(states.mean(1)), states


class Denoiser(nn.Conv2d):
    def forward(self, x, time):
        return super().forward(x)


def decoding(model, prompt, tokens, cached=True):
    ids, cache = torch.ones(2, prompt, dtype=torch.long, device=DEVICE), None
    for _ in range(tokens):
        with torch.no_grad():
            logits, cache = model(ids, cache if cached else None)
        token = logits.argmax(1, keepdim=True)
        token.tolist()
        ids = token if cached else torch.cat([ids, token], 1)[:, -8:]
        yield


def cached(prompts=(5, 7, 6), cached=True):
    model = Decoder().to(DEVICE).eval()
    for prompt in prompts:
        list(decoding(model, prompt, 20, cached))


def from_one_token():
    cached([1, 1, 1])


def uncached():
    cached([3, 4, 3], cached=False)


def tasks():
    model = Decoder().eval()

    async def answer(prompt):
        for _ in decoding(model, prompt, 10):
            await asyncio.sleep(0)

    async def serve():
        await asyncio.gather(*map(answer, range(2, 7)))

    asyncio.run(serve())


@torch.no_grad()
def texts_of_rising_length():
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 3))
    for length in range(2, 14):
        model(torch.ones(1, length, dtype=torch.long))


@torch.no_grad()
def scoring():
    model = Decoder()
    for length in range(2, 14):
        model(ids := torch.ones(1, length, dtype=torch.long), labels=ids)


@torch.no_grad()
def denoising():
    model = Denoiser(1, 1, 1)
    for _ in range(3):
        for step in reversed(range(10)):
            model(torch.ones(2, 1, 4, 4), torch.full((2,), step))


@torch.no_grad()
def pipeline():
    text, unet, decoder = nn.Embedding(9, 4), nn.Conv2d(4, 4, 1), nn.ConvTranspose2d(4, 3, 1)
    for _ in range(4):
        text(torch.ones(2, 8, dtype=torch.long))
        for _ in range(25):
            unet(torch.ones(1, 4, 4, 4))
        decoder(torch.ones(1, 4, 4, 4))


def server(kind=ThreadingHTTPServer):
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 2)).eval()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with torch.inference_mode():
                model(torch.ones(64, 64))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *words):
            pass

    kind.request_queue_size = 64
    with kind(("127.0.0.1", 0), Handler) as listening:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def clients():
            with ThreadPoolExecutor(8) as pool:
                for pause in (1.6, 0):
                    list(
                        pool.map(lambda _: opener.open(f"http://127.0.0.1:{listening.server_port}").read(), range(100))
                    )
                    time.sleep(pause)
            listening.shutdown()

        threading.Thread(target=clients).start()
        listening.serve_forever(0.05)


def server_on_the_main_thread():
    server(HTTPServer)


def teacher():
    frozen, model = nn.Linear(4, 4), nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(30):
        with torch.no_grad():
            target = frozen(torch.ones(2, 4))
        optimizer.zero_grad()
        (model(torch.ones(2, 4)) - target).square().mean().backward()
        optimizer.step()


class Masked(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by, self.embed = by, nn.Embedding(WORDS, WIDTH, padding_idx=0 if by == "index" else None)
        self.recurrent = nn.GRU(WIDTH, WIDTH, batch_first=True) if by == "packing" else None
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True) if by == "keys" else None

    def forward(self, ids, attention_mask=None):
        states = self.embed(ids)
        if self.recurrent:
            return self.recurrent(nn.utils.rnn.pack_padded_sequence(states, ids.sum(1), True, False))[1]
        return self.block(states, src_key_padding_mask=ids == 0) if self.block else states


def padded(by="mask", lengths=(2, 4, 6, 8), width=20):
    model = Masked(by).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    ids = (torch.arange(width) < torch.tensor(lengths)[:, None]).long().to(DEVICE)
    for _ in range(30):
        optimizer.zero_grad()
        model(ids, attention_mask=ids if by in ("mask", "packing") else None).square().mean().backward()
        optimizer.step()


CASES = {
    case.__name__: case
    for case in (cached, from_one_token, uncached, tasks, texts_of_rising_length, denoising, pipeline, teacher, padded)
}
CASES |= {
    "scoring": scoring,
    "server": server,
    "server_on_the_main_thread": server_on_the_main_thread,
    "padded_keys": lambda: padded("keys"),
    "padded_index": lambda: padded("index"),
    "recurrent": lambda: padded("packing"),
    "unmasked": lambda: padded("nothing"),
    "packed": lambda: padded(lengths=[80] * 4, width=80),
}


def record(name):
    with torchpulse.record(out=name):
        CASES[name]()


if __name__ == "__main__":
    names = sys.argv[2:] or list(CASES)
    for name in names:
        in_a_fork(record, name)
    print(json.dumps(names))

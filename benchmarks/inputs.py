"""Labelled input of any size for each reader. A writer fills a folder, and gives the path to read."""

import struct

import numpy as np
import pandas as pd
from PIL import Image

START = 1_700_000_000


def frame(source, destination, ports, flags, sequence, payload=b""):
    ip = struct.pack("!BxH4xBBxxII", 0x45, 40 + len(payload), 64, 6, source, destination)
    return bytes(12) + b"\x08\0" + ip + struct.pack("!HHIIBBH4x", *ports, sequence, 0, 0x50, flags, 8192) + payload


def write_pcap(path, frames):
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1))
        for number, packet in enumerate(frames):
            file.write(
                struct.pack("<4I", *divmod(START * 10**6 + 50 * number, 10**6), len(packet), len(packet)) + packet
            )


def write_pcapng(path, frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    with path.open("wb") as file:
        file.write(block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + block(1, struct.pack("<I4x", 1)))
        for number, packet in enumerate(frames):
            time = divmod(START * 10**6 + 50 * number, 2**32)
            file.write(block(6, struct.pack("<5I", 0, *time, len(packet), len(packet)) + packet))


def table_of(data):
    records = data.take(slice(None))
    return pd.DataFrame({name: records.column(name) for name in records.schema.names}).assign(label=data.labels.attack)


def csv(folder, table):
    table.to_csv(path := folder / "rows.csv", index=False)
    return path


def gzip(folder, table):
    table.to_csv(path := folder / "rows.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    return path


def parquet(folder, table):
    table.to_parquet(path := folder / "rows.parquet")
    return path


def arff(folder, table):
    kinds = {name: "real" if column.dtype.kind in "fu" else "string" for name, column in table.items()}
    head = "".join(f"@attribute '{name}' {kind}\n" for name, kind in kinds.items())
    (path := folder / "rows.arff").write_text(f"@relation rows\n{head}@data\n")
    table.to_csv(path, mode="a", header=False, index=False, na_rep="?")
    return path


def zeek(folder, table):
    random, count = np.random.default_rng(0), len(table)
    sizes = {name: random.poisson(40 + 9 * table.label) for name in ("orig_bytes", "resp_bytes", "orig_pkts")}
    log = pd.DataFrame(
        {
            "ts": START + np.arange(count) / 8,
            "uid": [f"C{number:x}" for number in range(count)],
            "id.orig_h": [f"10.0.0.{host}" for host in random.integers(1, 200, count)],
            "id.resp_h": "192.0.2.1",
            "id.resp_p": random.choice([23, 80, 443], count),
            "proto": random.choice(["tcp", "udp"], count),
            **sizes,
            "label": np.where(table.label, "Malicious", "Benign"),
        }
    )
    (path := folder / "conn.log").write_text("#separator \\x09\n#fields\t" + "\t".join(log) + "\n")
    log.to_csv(path, sep="\t", mode="a", header=False, index=False)
    return path


def pcap(folder, table, write=write_pcap):
    """A flow of five packets for each row."""

    def frames(count, port, request):
        for number in range(count):
            client, server, ports = 0x0A000000 + number // 50_000, 0xC0000201, (1024 + number % 50_000, port)
            yield frame(client, server, ports, 0x02, 0)
            yield frame(server, client, ports[::-1], 0x12, 0)
            yield frame(client, server, ports, 0x18, 1, payload := request % (number % 997))
            yield frame(server, client, ports[::-1], 0x10, 1)
            yield frame(client, server, ports, 0x11, 1 + len(payload))

    write(folder / "benign.pcap", frames((table.label == 0).sum(), 80, b"GET /reading/%d HTTP/1.1\r\n\r\n"))
    write(folder / "login.pcap", frames(table.label.sum(), 23, b"root\r\n%d\r\n"))
    return folder


def pcapng(folder, table):
    return pcap(folder, table, write_pcapng)


def conll(folder, table):
    """A sentence of 25 words for each row."""
    words = np.random.default_rng(0).zipf(1.3, (len(table), 24)) % 20_000
    with (path := folder / "report.conll").open("w") as file:
        for sentence, relevant in zip(words.tolist(), table.label, strict=True):
            file.write("".join(f"w{word} O\n" for word in sentence) + ("worm B-Entity\n\n" if relevant else ". O\n\n"))
    return path


def _greys(table, side):
    greys = np.random.default_rng(0).integers(0, 128, (len(table), side, side), np.uint8)
    return greys + 9 * table.label.to_numpy(np.uint8)[:, None, None]


def idx(folder, table):
    (path := folder / "images-idx3-ubyte").write_bytes(
        struct.pack("!4I", 0x803, len(table), 28, 28) + _greys(table, 28).data
    )
    (folder / "labels-idx1-ubyte").write_bytes(struct.pack("!2I", 0x801, len(table)) + bytes(table.label.tolist()))
    return path


def files(folder, table, write=lambda path, greys: path.write_bytes(greys.data)):
    for name in (classes := ("benign", "worm")):
        (folder / name).mkdir()
    for number, (greys, attack) in enumerate(zip(_greys(table, 40), table.label, strict=True)):
        write(folder / classes[attack] / str(number), greys)
    return folder


def pictures(folder, table):
    return files(folder, table, lambda path, greys: Image.fromarray(greys).save(path.with_suffix(".png")))


READERS = {each.__name__: each for each in (csv, gzip, parquet, arff, zeek, pcap, pcapng, conll, idx, files, pictures)}

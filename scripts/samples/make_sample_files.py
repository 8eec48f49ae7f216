#!/usr/bin/env python3
"""Writes tests/samples: tiny files from other programs, which the readers' tests check and the fuzzers start from.

Needs NumPy, Pillow, PyTorch, safetensors, soundfile and tifffile.
"""

import gzip
import json
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import soundfile
import tifffile
import torch
from PIL import Image
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2] / "tests" / "samples"
COLOURS = np.array([[[255, 0, 0, 9], [0, 255, 0, 8], [10, 20, 30, 7]]], np.uint8)


def place(name: str) -> Path:
    path = ROOT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def interlaced_png() -> bytes:
    """The grey image [[1, 2], [3, 4]], whose pixels fall into three of the seven passes. Pillow cannot write these."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, 8, 0, 0, 0, 1))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0\1\0\2\0\3\4")) + chunk(b"IEND", b"")


def write_images() -> None:
    Image.fromarray(COLOURS).save(place("image/rgba.png"))
    Image.fromarray(np.array([[0, 258, 65535]], np.uint16)).save(place("image/deep.png"))
    Image.fromarray(np.array([[True, False, True]])).save(place("image/one_bit.png"))
    palette_image().save(place("image/palette.png"), transparency=0)
    place("image/interlaced.png").write_bytes(interlaced_png())

    halves = Image.new("RGB", (16, 8), (200, 100, 50))
    halves.paste((20, 40, 220), (8, 0, 16, 8))
    for name, mode in [("rgb", "RGB"), ("progressive", "RGB"), ("grey", "L"), ("cmyk", "CMYK")]:
        halves.convert(mode).save(
            place(f"image/{name}.jpg"), quality=95, subsampling=0, optimize=True, progressive=name == "progressive"
        )


def palette_image() -> Image.Image:
    mask = Image.fromarray(np.array([[2, 0, 1]], np.uint8))
    mask.putpalette([0, 255, 0, 10, 20, 30, 255, 0, 0])
    return mask


def write_bmp_and_webp() -> None:
    Image.fromarray(COLOURS[..., :3]).save(place("bmp/rgb.bmp"))
    Image.fromarray(COLOURS).save(place("bmp/rgba.bmp"))
    Image.fromarray(np.array([[1, 2, 3], [4, 5, 6]], np.uint8)).save(place("bmp/grey.bmp"))
    Image.fromarray(np.array([[True, False, True]])).save(place("bmp/one_bit.bmp"))
    palette_image().save(place("bmp/palette.bmp"))

    Image.fromarray(COLOURS[..., :3]).save(place("webp/rgb.webp"), lossless=True)
    Image.fromarray(COLOURS).save(place("webp/rgba.webp"), lossless=True)
    Image.new("RGB", (16, 8), (200, 100, 50)).save(place("webp/lossy.webp"), quality=100)


def write_tiff() -> None:
    rgb = COLOURS[..., :3]
    Image.fromarray(rgb).save(place("tiff/rgb.tiff"), compression="tiff_lzw")
    Image.fromarray(COLOURS).save(place("tiff/rgba.tiff"))
    Image.fromarray(rgb).convert("CMYK").save(place("tiff/cmyk.tiff"))
    Image.fromarray(np.array([[True, False, True]])).save(place("tiff/one_bit.tiff"), compression="group4")
    Image.new("RGB", (16, 8), (200, 100, 50)).convert("YCbCr").save(place("tiff/lossy.tiff"), compression="jpeg")
    palette_image().save(place("tiff/palette.tiff"))

    def write(name: str, values: object, **options: object) -> None:
        tifffile.imwrite(place(f"tiff/{name}.tiff"), values, metadata=None, software=False, **options)

    deep = np.array([[0, 258, 65535]], np.uint16)
    write("deep", deep, byteorder=">", bigtiff=True)
    write("inverted", 65535 - deep, photometric="miniswhite")
    write("float", deep.astype("f4"))
    write("bands", np.zeros((1, 2, 5), np.uint8), photometric="minisblack", planarconfig="contig")
    write("premultiplied", np.array([[[51, 20, 0, 51]]], np.uint8), photometric="rgb", extrasamples=["assocalpha"])
    ramp = np.arange(3 * 17 * 18, dtype=np.uint16).reshape(3, 17, 18)
    write("tiles", ramp, photometric="rgb", planarconfig="separate", tile=(16, 16), compression="zlib", predictor=True)
    write("strips", ramp.transpose(1, 2, 0), photometric="rgb", rowsperstrip=5, compression="zlib", predictor=True)
    with tifffile.TiffWriter(place("tiff/preview.tiff")) as file:
        file.write(rgb[:, :1], photometric="rgb", subfiletype=1, metadata=None)
        file.write(rgb, photometric="rgb", metadata=None)


def write_turned_and_animated() -> None:
    """Each turned image is [[0, 50, 100], [150, 200, 250]] to a viewer, and is stored as a phone would store it."""
    upright = Image.fromarray(np.array([[0, 50, 100], [150, 200, 250]], np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    for folder, ending in [("image", "jpg"), ("image", "png"), ("webp", "webp"), ("tiff", "tiff")]:
        options = {"quality": 100} if ending == "jpg" else {"lossless": 1}
        upright.rotate(90, expand=True).save(place(f"{folder}/turned.{ending}"), exif=exif, **options)
        if ending != "jpg":
            upright.save(place(f"{folder}/two.{ending}"), save_all=True, append_images=[upright.rotate(180)], **options)


def write_arrays() -> None:
    values = np.array([[1, -2, 3], [4, 5, -6]])
    np.save(place("npy/f4.npy"), values.astype("<f4"))
    np.save(place("npy/f2.npy"), values.astype("<f2"))
    np.save(place("npy/i1.npy"), values.astype("i1"))
    np.save(place("npy/fortran_big_endian.npy"), np.asfortranarray(values.astype(">f8")))
    np.save(place("npy/u4.npy"), np.array(4_000_000_000, "<u4"))
    with place("npy/version_2.npy").open("wb") as file:
        np.lib.format.write_array(file, values > 0, version=(2, 0))

    tensors = {"weight": values.astype("f4"), "count": np.array(7), "none": np.zeros((0, 3), "u1")}
    save_file(tensors, place("safetensors/three.safetensors"), metadata={"format": "np"})

    shorts = struct.pack(">4B2I6h", 0, 0, 0x0B, 2, 2, 3, *values.flat)
    place("idx/shorts.idx").write_bytes(shorts)
    place("idx/shorts.idx.gz").write_bytes(gzip.compress(shorts, mtime=0))
    place("cifar/one.bin").write_bytes(bytes([7] + [1] * 1024 + [2] * 1024 + [3] * 1024))


def write_archives() -> None:
    values = np.array([[1, -2, 3], [4, 5, -6]])
    arrays = {"x": values.astype("f4"), "turned": np.asfortranarray(values.astype(">i2")), "none": np.zeros((0, 3))}
    np.savez(place("npz/stored.npz"), **arrays)
    np.savez_compressed(place("npz/compressed.npz"), **arrays)
    np.savez(place("npz/with_text.npz"), values, classes=np.array(["cat", "dog"]))


def write_torch_files() -> None:
    """The same training checkpoint in each form that torch.save has, and files that must be refused."""
    linear = torch.nn.Linear(3, 2)
    linear.load_state_dict({"weight": torch.tensor([[1.0, -2, 3], [4, 5, -6]]), "bias": torch.tensor([7.0, 8])})
    ramp = torch.arange(12.0)
    checkpoint = {
        "model": linear.state_dict(),
        "views": [ramp, ramp.view(3, 4).t()[1:3], ramp[5].expand(2), ramp[12:]],
        "parameter": torch.nn.Parameter(torch.tensor([1.5, -2], dtype=torch.bfloat16)),
        "types": {bits: torch.tensor([1, 0, 100]).to(getattr(torch, bits)) for bits in ["float16", "int8", "uint16"]},
        "state": {0: {"mask": torch.tensor([True, False]), "betas": (0.9, -3), "fused": None, "on": True}},
        "seed": 2**40,
        "name": "run",
    }
    torch.save(checkpoint, place("torch/checkpoint.pt"))
    torch.save(checkpoint, place("torch/protocol_5.pt"), pickle_protocol=5)
    torch.save(checkpoint, place("torch/legacy.bin"), _use_new_zipfile_serialization=False)
    with (
        zipfile.ZipFile(place("torch/checkpoint.pt")) as source,
        zipfile.ZipFile(place("torch/deflated.pt"), "w") as target,
    ):
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    torch.save(linear, place("torch/whole_model.pt"))
    with zipfile.ZipFile(place("torch/script.pt"), "w") as script:  # the members by which TorchScript is known
        for name in ["script/data.pkl", "script/constants.pkl"]:
            script.writestr(zipfile.ZipInfo(name), b"\x80\x02).")
    # Without checksums, so that a change reaches the pickle's parser.
    torch.serialization.set_crc32_options(False)
    torch.save(linear.state_dict(), place("torch/linear.pth"))
    torch.serialization.set_crc32_options(True)

    index = {"metadata": {"total_size": 32}, "weight_map": {"bias": "1.safetensors", "weight": "2.safetensors"}}
    place("shards/model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


def write_sounds() -> None:
    """Three frames of two channels, which every width of sample holds exactly."""
    frames = np.array([[0, -128], [64, 1], [-32, 127]], np.int32) << 24
    for name, subtype in [("8.wav", "PCM_U8"), ("16.wav", "PCM_16"), ("16.flac", "PCM_16"), ("24.flac", "PCM_24")]:
        soundfile.write(place(f"audio/{name}"), frames, 8000, subtype)
    soundfile.write(place("audio/24.wav"), frames, 8000, "PCM_24", format="WAVEX")
    soundfile.write(place("audio/float.wav"), frames / 2**31, 8000, "FLOAT", format="RF64")


def write_text() -> None:
    place("csv/plain.csv").write_bytes(b'# note\n"a",b\n1,"2.5"\n-3e-1,4\n')
    place("csv/spreadsheet.csv").write_bytes("Größen;\r\n;\r\na;b\r\n1;1.234,5\r\n-0,3;4\r\n".encode("cp1252"))
    place("csv/wide.csv").write_bytes("a\tb\r\n1\t2.5\r\n".encode("utf-16"))
    place("csv/classes.csv").write_bytes(b'a,b\nyes,1\n,\n# note\n"no",2\n')
    place("json/view.json").write_text(
        '{"x": {"shape": [2, 2], "stride": [1, 2], "data": [9, 1, 2, 3, "-inf"], "data_type": "f32", "ptr_offset": 1},'
        ' "n": {"shape": [], "stride": [], "data": [7], "data_type": "i64", "ptr_offset": 0}}\n'
    )


if __name__ == "__main__":
    write_images()
    write_bmp_and_webp()
    write_tiff()
    write_turned_and_animated()
    write_arrays()
    write_archives()
    write_torch_files()
    write_sounds()
    write_text()

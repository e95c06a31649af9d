"""PNG files for tests, without Pillow."""
import struct
import zlib

GREY, RGB, RGBA = 0, 2, 6


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(rows, kind=RGB, orientation=None, claimed_side=None):
    """From each row's bytes."""
    width = len(rows[0]) // {GREY: 1, RGB: 3, RGBA: 4}[kind]
    header = struct.pack(">IIBBBBB", claimed_side or width, claimed_side or len(rows), 8, kind, 0, 0, 0)
    exif = chunk(b"eXIf", b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, orientation, 0)) if orientation else b""
    pixels = zlib.compress(b"".join(b"\0" + bytes(row) for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + exif + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")

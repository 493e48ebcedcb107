"""Reads TensorBoard's records with tensorboardX's classes."""

import struct

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c


def read_events(data):
    while data:
        length, length_crc = struct.unpack("<QI", data[:12])
        record, (crc,) = data[12 : 12 + length], struct.unpack("<I", data[12 + length : 16 + length])
        assert (length_crc, crc) == (masked_crc32c(data[:8]), masked_crc32c(record))
        yield Event.FromString(record)
        data = data[16 + length :]

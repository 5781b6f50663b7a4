"""gRPC health checks, by hand: the messages are two bytes."""

STATES = {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING"}


def check(channel):
    return channel.unary_unary("/grpc.health.v1.Health/Check", response_deserializer=STATES.get)(
        b"", timeout=5
    )


def watch(channel):
    return channel.unary_stream("/grpc.health.v1.Health/Watch", response_deserializer=STATES.get)(
        b"", timeout=30
    )

import uuid

import pytest

from pathrl.replay.rollouts import Db
from support.redis_server import RedisServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as started:
        yield started


@pytest.fixture
def db(server):
    with Db(server.host, server.port, namespace=uuid.uuid4().hex, patience=5) as store:
        yield store
        store.drop()


@pytest.fixture
def keys(db):
    """Lists the keys of `db`'s namespace, less their prefix."""
    return lambda: sorted(key.decode().split(":", 2)[2] for key in db.call(lambda c: c.keys(f"*:{db.namespace}:*")))


@pytest.fixture
def trips(monkeypatch):
    """Gains an item whenever a client sends to a server."""
    from redis.connection import AbstractConnection

    sent, send = [], AbstractConnection.send_packed_command

    def counted(self, command, *arguments, **keywords):
        sent.append(command)
        return send(self, command, *arguments, **keywords)

    monkeypatch.setattr(AbstractConnection, "send_packed_command", counted)
    return sent

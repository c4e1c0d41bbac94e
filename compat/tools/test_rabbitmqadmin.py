"""The real rabbitmqadmin, named by RABBITMQADMIN, against the broker at MANAGEMENT_URL."""

import json
import os
import subprocess
import sys
import uuid
from urllib.parse import urlsplit

import pytest

LISTS = (
    "bindings channels connections consumers exchanges nodes operator_policies"
    " parameters permissions policies queues users vhost_limits vhosts"
)


@pytest.fixture
def admin():
    """Runs a command line in a virtual host of its own, and returns the output."""
    url, vhost = urlsplit(os.environ["MANAGEMENT_URL"]), f"admin-{uuid.uuid4().hex}"
    command = [sys.executable, os.environ["RABBITMQADMIN"], f"--vhost={vhost}"]
    command += [f"--host={url.hostname}", f"--port={url.port}"]
    command += [f"--username={url.username}", f"--password={url.password}"]

    def run(line):
        words = line.replace("VHOST", vhost).split()
        return subprocess.check_output(command + words, text=True)

    run("declare vhost name=VHOST")
    yield run
    run("delete vhost name=VHOST")


def listed(admin, line):
    return json.loads(admin(f"--format=raw_json {line}"))


def test_a_message_goes_through_a_declared_topology(admin):
    admin("declare exchange name=x type=topic")
    admin('declare queue name=q durable=true arguments={"x-max-length":5}')
    admin("declare binding source=x destination=q routing_key=a.*")
    assert "Message published" in admin("publish exchange=x routing_key=a.b payload=hi")
    assert "NOT routed" in admin("publish exchange=x routing_key=b payload=lost")
    assert listed(admin, "list queues name messages") == [{"name": "q", "messages": 1}]
    assert listed(admin, "get queue=q")[0]["payload"] == "hi"
    admin("purge queue name=q")
    assert listed(admin, "get queue=q") == []
    admin(
        "delete binding source=x destination_type=queue destination=q"
        " properties_key=a.%2A"
    )
    admin("delete exchange name=x")
    admin("delete queue name=q")
    assert listed(admin, "list bindings") == []


def test_users_policies_and_limits_are_declared_and_every_list_prints(admin):
    admin("declare user name=VHOST password=p tags=monitoring")
    admin("declare permission vhost=VHOST user=VHOST configure=.* write=.* read=.*")
    admin('declare policy name=p pattern=q definition={"max-length":3} priority=2')
    admin('declare operator_policy name=o pattern=q definition={"max-length":2}')
    admin("declare vhost_limit vhost=VHOST name=max-queues value=7")
    admin("declare queue name=q")
    tables = {kind: admin(f"list {kind}") for kind in LISTS.split()}
    admin("delete user name=VHOST")
    assert "monitoring" in tables["users"]
    assert "max-queues" in tables["vhost_limits"]
    assert "4.2.0" in admin("show overview")
    (queue,) = listed(admin, "list queues effective_policy_definition.max-length")
    assert queue == {"effective_policy_definition": {"max-length": 2}}


def test_an_export_imports_again(admin, tmp_path):
    admin("declare queue name=q")
    admin(f"export {tmp_path / 'definitions.json'}")
    admin("delete queue name=q")
    admin(f"import {tmp_path / 'definitions.json'}")
    assert listed(admin, "list queues name") == [{"name": "q"}]

"""Serves WordPress with PHP's own web server, and reports its pages with their headers.

One database holds a lone site, whose tables start with blog_, and a network of two, with wp_.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

PAGES = {
    "blog.test": [
        "/",
        "/?p=11",
        "/?p=12",
        "/?page_id=2",
        "/?category_name=news",
        "/?tag=green",
        "/?genre=essay",
        "/?author_name=ada",
        "/?feed=rss2",
        "/?feed=comments-rss2",
    ],
    "network.test": ["/", "/second/", "/second/?feed=rss2"],
}


def get(port, host, path):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", path, headers={"Host": host})
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()
    assert response.status < 500, f"{host}{path}: {body}"
    headers = [f"{name}: {value}" for name, value in response.getheaders() if name != "Date"]
    return [str(response.status), *headers, *body.splitlines()]


def view(port):
    """Each line has a label of its own, so that a difference is short enough to read."""
    return {
        f"{host}{path} line {number}": line
        for host, paths in PAGES.items()
        for path in paths
        for number, line in enumerate(get(port, host, path))
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(port, server):
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit("PHP's web server has ended.")


with tempfile.TemporaryDirectory() as content:
    here = Path(__file__).parent
    Path(content, "themes").symlink_to(Path(os.environ["WORDPRESS"], "wp-content/themes"))
    Path(content, "mu-plugins").symlink_to(here / "plugins")
    drop_in = Path(os.environ["BINSWEEP_WORDPRESS_DROP_IN"]).resolve()
    Path(content, "object-cache.php").symlink_to(drop_in)
    os.environ["CONTENT"] = content
    for step in ["site", "posts", "network", "second-site"]:
        subprocess.run(["php", here / "install.php", step], check=True, stdout=sys.stderr)

    port = free_port()
    command = [
        "php",
        "-d",
        "opcache.enable_cli=1",
        "-q",
        "-S",
        f"127.0.0.1:{port}",
        here / "index.php",
    ]
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    try:
        wait_for(port, server)
        print("ready", flush=True)
        for _ in sys.stdin:
            print(json.dumps(view(port)), flush=True)
    finally:
        server.terminate()
        server.wait()

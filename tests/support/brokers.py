"""Throwaway message brokers, started from the installed binaries, and a relay that can be cut."""

import socket
import time
from contextlib import suppress
from threading import Thread

from servers import Daemon, free_port, listening, program


class Broker(Daemon):
    """Given a folder with cert.pem and key.pem, it also listens for TLS."""

    def __init__(self, certificates=None):
        super().__init__()
        self.tls_port, self.certificates = free_port(), certificates

    def ready(self):
        return listening(self.port) and (not self.certificates or listening(self.tls_port))


class Redis(Broker):
    name = "Redis"

    @property
    def url(self):
        return f"redis://:sesame-4711@127.0.0.1:{self.port}/0"

    def tls_url(self, host):
        return f"rediss://:sesame-4711@{host}:{self.tls_port}/0"

    def launch(self):
        options = {"bind": "127.0.0.1", "port": self.port, "save": "", "requirepass": "sesame-4711"}
        if self.certificates:
            options["tls-port"], options["tls-auth-clients"] = self.tls_port, "no"
            options["tls-cert-file"] = self.certificates / "cert.pem"
            options["tls-key-file"] = self.certificates / "key.pem"
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self.spawn([program("redis-server"), *words])


class RabbitMQ(Broker):
    """Shares nothing with a node of the machine's: not its name, ports, cookie, files or epmd."""

    name = "RabbitMQ"
    consumer_timeout = 4
    """Seconds, instead of half an hour."""

    @property
    def url(self):
        return f"amqp://jobs:sesame-4711@127.0.0.1:{self.port}//"

    def tls_url(self, host):
        return f"amqps://jobs:sesame-4711@{host}:{self.tls_port}//"

    def launch(self):
        # What Debian has on PATH is a wrapper that switches to the machine's own node.
        server = program("/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
        settings = {
            "listeners.tcp.default": f"127.0.0.1:{self.port}",
            "default_user": "jobs",
            "default_pass": "sesame-4711",
            "consumer_timeout": self.consumer_timeout * 1000,
        }
        if self.certificates:
            settings["listeners.ssl.default"] = f"127.0.0.1:{self.tls_port}"
            settings["ssl_options.certfile"] = self.certificates / "cert.pem"
            settings["ssl_options.keyfile"] = self.certificates / "key.pem"
        text = "".join(f"{name} = {value}\n" for name, value in settings.items())
        (self.folder / "rabbitmq.conf").write_text(text)
        (self.folder / "plugins").write_text("[].")
        epmd = free_port()
        self.spawn([program("epmd"), "-address", "127.0.0.1", "-port", str(epmd)])
        while not listening(epmd) and self.processes[-1].poll() is None:
            time.sleep(0.01)
        self.spawn(
            [server],
            HOME=str(self.folder),
            ERL_EPMD_PORT=str(epmd),
            ERL_EPMD_ADDRESS="127.0.0.1",
            RABBITMQ_NODENAME=f"headrace{self.port}@localhost",
            RABBITMQ_DIST_PORT=str(free_port()),
            RABBITMQ_CONF_ENV_FILE=str(self.folder / "none"),
            RABBITMQ_CONFIG_FILE=str(self.folder / "rabbitmq.conf"),
            RABBITMQ_CONFIG_FILES=str(self.folder / "none"),
            RABBITMQ_ADVANCED_CONFIG_FILE=str(self.folder / "none.config"),
            RABBITMQ_ENABLED_PLUGINS_FILE=str(self.folder / "plugins"),
            RABBITMQ_MNESIA_BASE=str(self.folder / "data"),
            RABBITMQ_LOG_BASE=str(self.folder),
            RABBITMQ_LOGS="-",
            # The +sbwt flags keep Erlang's idle schedulers from spinning.
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=(
                "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false "
                "-rabbit channel_tick_interval 500 +sbwt none +sbwtdcpu none +sbwtdio none"
            ),
        )


BROKERS = {"redis": Redis, "rabbitmq": RabbitMQ}


class Relay:
    """Forwards a loopback port to another. While it is cut, it drops every connection."""

    def __init__(self, target):
        self._target, self._sockets, self._cut = target, set(), False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        _drop(self._listener)

    def cut(self):
        self._cut = True
        for end in self._sockets.copy():
            _drop(end)

    def mend(self):
        self._cut = False

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets |= {near, far}
                for end in near, far:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                for ends in (near, far), (far, near):
                    Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while not self._cut and (data := source.recv(65536)):
                sink.sendall(data)
        self._sockets.discard(sink)
        _drop(sink)


def _drop(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)  # Closing alone wakes no thread that waits on it.
    end.close()

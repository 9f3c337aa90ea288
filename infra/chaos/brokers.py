"""Three KRaft brokers on loopback."""

import asyncio
import base64
import json
import os
import subprocess
from pathlib import Path
from string import Template

from network import Link
from processes import ChaosError, Process, within

HERE = Path(__file__).resolve().parent
# Small heaps and the quick compiler only, since all three share a small machine.
JVM = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
# A broker is restarted too often to spend long in the interpreter.
JVM += ["-XX:CompileThresholdScaling=0.1"]
LOGGING = ["defaultLogLevel=warn", "showDateTime=true", "dateTimeFormat=HH:mm:ss.SSS"]


class Broker(Process):
    def __init__(
        self, folder: Path, jars: str, number: int, ports: list[int], links: list[Link]
    ) -> None:
        """`ports` has the three for clients, and then the three for controllers."""
        name = f"broker{number + 1}"
        self.address = f"127.0.0.1:{ports[number]}"
        self.data = folder / name
        self.data.mkdir()
        self.settings = self.data / "server.properties"
        self.settings.write_text(
            Template((HERE / "broker.properties").read_text()).substitute(
                id=number + 1,
                data=self.data / "log",
                port=ports[number],
                controller=ports[3 + number],
                voters=",".join(f"{n}@127.0.0.1:{port}" for n, port in enumerate(ports[3:], 1)),
                relays=",".join(
                    f"{it.listener}://127.0.0.1:{it.own_ports[number]}" for it in links
                ),
                behind_relays=",".join(
                    f"{it.listener}://127.0.0.1:{it.broker_ports[number]}" for it in links
                ),
                protocols=",".join(f"{it.listener}:PLAINTEXT" for it in links),
            )
        )
        self.java = ["java", *JVM, f"-Djava.io.tmpdir={self.data}", "-cp", f"{jars}/*"]
        self.java += [f"-Dorg.slf4j.simpleLogger.{setting}" for setting in LOGGING]
        super().__init__(name, folder, [*self.java, "kafka.Kafka", str(self.settings)])

    def format(self, cluster_id: str) -> None:
        command = [*self.java, "kafka.tools.StorageTool", "format", "-c", str(self.settings)]
        command.append(f"--cluster-id={cluster_id}")
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=60)

    def sees_all_in_sync(self) -> bool:
        command = ["kcat", "-L", "-J", "-m", "1", "-b", self.address]
        listing = subprocess.run(command, capture_output=True, check=False, timeout=20)
        if listing.returncode != 0:
            return False
        cluster = json.loads(listing.stdout)
        partitions = [each for topic in cluster["topics"] for each in topic["partitions"]]
        return len(cluster["brokers"]) == 3 and all(len(each["isrs"]) == 3 for each in partitions)

    async def come_up(self) -> None:
        self.start()
        # Only this broker's own view is sure to be from after its restart.
        if not await within(90, self.sees_all_in_sync, every_s=0.5):
            raise ChaosError(f"{self.name} did not get in sync; see {self.log}")


def make_brokers(folder: Path, ports: list[int], links: list[Link]) -> list[Broker]:
    command = [str(HERE.parent / "kafka/broker"), "jars"]
    jars = subprocess.check_output(command, text=True, timeout=600).strip()
    return [Broker(folder, jars, number, ports, links) for number in range(3)]


async def start_brokers(brokers: list[Broker]) -> None:
    cluster_id = base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip("=")
    await asyncio.gather(*(asyncio.to_thread(broker.format, cluster_id) for broker in brokers))
    await asyncio.gather(*(broker.come_up() for broker in brokers))

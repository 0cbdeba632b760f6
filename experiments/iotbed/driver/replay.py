"""One trial on deployed devices: fit, move the model, replay, and collect what it cost."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, fields
from time import monotonic, perf_counter, time

from iotbed import bundle, pricing, simulation
from iotbed.driver import cloudwatch
from iotbed.driver.batches import batches
from iotbed.driver.channel import Channel, Request
from iotbed.driver.faults import Faults
from iotbed.driver.traffic import Traffic
from iotbed.isolation import as_on_a_device
from iotbed.journal import Journal
from iotbed.outcome import Fate, Outcome
from iotbed.progress import Progress
from iotbed.spec import Spec
from iotbed.trials import Trial
from iotbed_agent.bundle import key_of
from iotbed_agent.shaping import Shape
from iotbed_agent.wire import MAX_ANSWERS, MAX_BODY, Failure, Step
from iotbed_detectors.budget.search import Candidate
from iotbed_detectors.packing import pack, unpack
from iotbed_infra import costs
from iotbed_infra.cloud import aws_errors_as_failures
from iotbed_infra.deployment import BUCKET

_MOST_KNOWN = 3000  # candidates that fit one message


class Replay:
    def __init__(
        self, channel: Channel, trial: Trial, spec: Spec, progress: Progress, journal: Journal, alone: bool = True
    ) -> None:
        self._journal, self._alone = journal, alone
        self._began = time()
        self._channel, self._trial, self._spec, self._progress = channel, trial, spec, progress
        self._devices = trial.system.devices
        self._outcome = Outcome.blank(len(trial.test), self._devices)

    def run(self) -> Outcome:
        self._channel.new_run(self._spec.timeout)
        for phase in (self._fit_and_score, self._finish):
            try:
                with aws_errors_as_failures():
                    phase()
            except Failure as failure:
                self._outcome.fail(failure)
        machine, traffic = self._channel.deployment.machine, costs.Traffic.of(self._channel.sizes.copy())
        items = costs.of_run(self._trial.system, machine, time() - self._began, traffic)
        self._outcome.cost = pricing.as_json(items) | {
            "instance_type": machine.instance_type,
            "messages": traffic.messages,
        }
        return self._outcome

    def _fit_and_score(self) -> None:
        spec = self._spec
        settings = {
            "limits": {"memory": spec.memory, "timeout": spec.timeout, "cpu_share": spec.cpu_share},
            "link": {each.name: getattr(spec, each.name) for each in fields(Shape)},
            "heartbeat": self._trial.system.heartbeat,
            "seed": self._trial.seed,
        }
        self._channel.ask(dict.fromkeys(self._devices, Request(Step.BEGIN, settings)))
        self._began = time()  # without the wait for a boot
        self._install()
        if spec.fit_on == "device":
            self._fit_on_device()
        else:
            self._fit_on_driver()
        self._transfer()
        self._channel.ask(dict.fromkeys(self._trial.scorers, Request(Step.LOAD)))
        self._score()

    def _tell(self, device: str, requests: Iterator[Request]) -> bytes:
        return b"".join(reply.body for _, reply in self._channel.exchange({device: requests}))

    def _install(self) -> None:
        deployment, fitters = self._channel.deployment, self._devices[: self._spec.fit_on == "device"]
        for devices, fits in ((fitters, True), (self._devices[len(fitters) :], False)):
            searching = fits and bool(self._trial.goal)
            if devices and (content := bundle.make(self._trial.choice, fitting=fits, searching=searching)):
                place = {"Bucket": deployment.outputs[BUCKET], "Key": key_of(content)}
                s3 = deployment.client("s3")
                s3.put_object(**place, Body=content)
                try:
                    link = {"key": place["Key"], "url": s3.generate_presigned_url("get_object", place, ExpiresIn=3600)}
                    self._channel.ask(dict.fromkeys(devices, Request(Step.INSTALL, link)))
                finally:
                    s3.delete_object(**place)

    def _fit_on_device(self) -> None:
        trial, first = self._trial, self._devices[0]
        order = {"name": trial.choice.origin.model_name, "params": asdict(trial.choice.detector), "seed": trial.seed}
        with self._progress.bar(*(("Searching", trial.goal.fits) if trial.goal else ("Fitting", None))) as advance:
            self._tell(first, (Request(Step.TRAIN, body=body) for _, body in batches(trial.train, labelled=True)))
            if trial.goal:
                known = [asdict(candidate) for candidate in self._journal.known[:_MOST_KNOWN]]
                search = self._search(pack(order | {"goal": asdict(trial.goal), "known": known}))
                self._outcome.search_complete = self._journal.follow(search, self._outcome.candidates, advance)
            fit = Request(Step.FIT, body=b"" if trial.goal else pack(order))
            size = self._channel.ask({first: fit})[first].fields["model_bytes"]
        chunks = (Request(Step.GET_MODEL, {"offset": offset}) for offset in range(0, size, MAX_BODY))
        self._outcome.model = self._tell(first, chunks)

    def _search(self, order: bytes) -> Iterator[Candidate]:
        """The device searches, and reports each candidate when asked for the next."""
        first = self._devices[0]
        while found := self._channel.ask({first: Request(Step.SEARCH, body=order)})[first].fields["candidate"]:
            order = b""
            yield Candidate.of(found)

    def _fit_on_driver(self) -> None:
        with as_on_a_device():
            model = simulation.fit_or_search(self._trial, self._outcome, self._progress, self._journal).to_bytes()
        self._outcome.model = model
        self._put_model(self._devices[:1])

    def _put_model(self, devices: list[str], via: str | None = None) -> None:
        """Requests through a peer go empty, and the peer fills them from its own model."""
        model = self._outcome.model
        chunks = [
            Request(Step.PUT_MODEL, {"offset": offset}, b"" if via else model[offset : offset + MAX_BODY], via)
            for offset in range(0, len(model), MAX_BODY)
        ]
        deque(self._channel.exchange(dict.fromkeys(devices, chunks)), 0)

    def _transfer(self) -> None:
        if others := [device for device in self._trial.scorers if device != self._devices[0]]:
            started = perf_counter()
            self._put_model(others, self._trial.system.peer(others[0]))
            self._outcome.transfer_seconds = perf_counter() - started

    def _score(self) -> None:
        trial, outcome, channel, shares = self._trial, self._outcome, self._channel, self._trial.shares()
        traffic, faults = Traffic(trial, self._spec), Faults(channel, self._spec, trial.scorers, trial.seed)
        outcome.replay_began = time()
        streams = {device: traffic.requests(device, share) for device, share in shares.items()}
        try:
            with self._progress.bar("Replaying", len(trial.test)) as advance:
                for request, reply in channel.exchange(
                    streams, paced=self._spec.paced, meanwhile=faults.strike_those_due
                ):
                    if reply.fields.get("dropped"):
                        outcome.fates[request.note] = Fate.DROPPED
                    else:
                        outcome.latencies[request.note] = monotonic() - traffic.ready[request.note]
                        outcome.record(request.note, unpack(reply.body, MAX_ANSWERS))
                    outcome.replay_seconds = monotonic() - traffic.started
                    advance(len(request.note))
        finally:
            outcome.fates[traffic.lost] = Fate.LOST
            for device, share in shares.items():  # traffic does not stop for a dead worker or a dead device
                cut_off = {device, trial.system.peer(device)} & channel.gone
                outcome.fates[share[outcome.fates[share] == Fate.UNSENT]] = Fate.LOST if cut_off else Fate.DROPPED
            outcome.bottleneck, outcome.faults = traffic.bottleneck(), faults.struck
            outcome.disconnects = faults.disconnects

    def _finish(self) -> None:
        outcome, channel = self._outcome, self._channel
        replies = channel.ask({device: Request(Step.FINISH) for device in self._devices if device not in channel.gone})
        for device, reply in replies.items():
            vars(outcome.devices[device]).update(reply.fields["usage"])
        for device, reply in replies.items():
            seconds, rows = cloudwatch.read_back(channel.deployment, channel.run, device, reply.fields["summaries"])
            outcome.telemetry += rows
            if outcome.status == "ok" and outcome.replay_seconds and not outcome.devices[device].restarted:
                outcome.devices[device].cpu_percent = 100 * seconds / outcome.replay_seconds
        if outcome.status == "ok" and outcome.replay_began:
            # A sweep does not wait minutes after every short run for a figure that is mostly of idling.
            patient = self._alone or outcome.replay_seconds >= cloudwatch.EC2_PERIOD
            span = outcome.replay_began, outcome.replay_began + outcome.replay_seconds
            for device, percent in cloudwatch.ec2_cpu(channel.deployment, *span, patient=patient).items():
                outcome.devices[device].ec2_cpu_percent = percent

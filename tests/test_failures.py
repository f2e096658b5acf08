"""An upstream that fails, or that precis does not recognise."""

import json
import re
import signal

import pytest
from checks import forwarded, let_answers_go_stale, reused, served
from dataset import END, HOUR, START, every, series
from shim import take_varint

from harness.client import STRICT, Query
from harness.servers import Prometheus

QUERY = Query("sum(rate(requests_total[5m]))", END, 5 * HOUR, 60)
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-streamed-protobuf\r\n"


def first_frame(body):
    length, at = take_varint(body, 0)
    return body[: at + 4 + length]


def edited(edit):
    def respond(call):
        status, headers, body = call.relay()
        return status, headers, edit(body)

    return respond


def died_between_frames(call):
    frame = first_frame(call.relay()[2])
    call.send_raw(STREAM + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(frame), frame))


FAULTS = {
    "cut inside a frame": edited(lambda body: body[:-20]),
    "a flipped bit": edited(lambda body: body[:-30] + bytes([body[-30] ^ 1]) + body[-29:]),
    "an error after a frame": edited(lambda body: first_frame(body) + b"block is closing\n"),
    "died between frames": died_between_frames,
    "ended by closing": lambda call: call.send_raw(
        STREAM + b"Connection: close\r\n\r\n" + first_frame(call.relay()[2])
    ),
    "no reply": lambda call: call.send_raw(b""),
    "an error status": lambda call: (500, {}, b"out of memory"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_remote_read_is_never_kept(newest_loaded, shim_for, precis_for, fault):
    shim = shim_for(newest_loaded)
    precis = precis_for(shim, "--max-staleness", "1m")
    shim.on("/api/v1/read", FAULTS[fault])
    forwarded(precis, newest_loaded, QUERY, because="")
    assert precis.ask(QUERY, STRICT).json()["status"] == "error"
    assert precis.metric('precis_state_bytes{kind="samples"}') == 0
    shim.heal()
    assert served(precis, newest_loaded, QUERY, headers={}).pieces["reused"] == 0


@pytest.mark.parametrize("fault", [*FAULTS, "no list of series"])
def test_a_bad_reread_changes_nothing(newest, shim_for, precis_for, fault):
    write = lambda *span: newest.write(*(series("m", every(15, *span), n=str(n)) for n in range(40)))  # noqa: E731
    write(END - 2 * HOUR, END - 60)
    shim = shim_for(newest)
    precis = precis_for(shim, "--max-staleness", "0s")
    query = Query("sum(m)", END, HOUR, 15)
    served(precis, newest, query)
    write(END - 45, END)
    if fault in FAULTS:
        shim.on("/api/v1/read", FAULTS[fault])
        forwarded(precis, newest, query, because="")
        shim.heal()
    else:
        shim.on("/api/v1/series", lambda call: (403, {}, b""))
    assert reused(precis, newest, query).pieces["built"] == 4


def test_a_dead_upstream_gives_503(newest, precis_for):
    newest.write(series("m", every(15, START, END)))
    precis = precis_for(newest)
    sealed = Query("m", START + 2 * HOUR, HOUR, 60)
    served(precis, newest, sealed)
    newest.stop(signal.SIGKILL)
    let_answers_go_stale()
    for reply in (precis.ask(sealed), precis.ask(sealed, STRICT), precis.ask(QUERY), precis.get("/api/v1/labels")):
        assert (reply.status, reply.headers["Content-Type"]) == (503, "application/json")
        assert (reply.json()["status"], reply.json()["errorType"]) == ("error", "unavailable")
        assert "refused" in reply.json()["error"]
    newest.start()
    served(precis, newest, sealed, headers={})


def test_precis_may_start_before_its_upstream(newest, precis_for):
    newest.write(series("m", every(15, START, END)))
    newest.stop()
    precis = precis_for(newest)
    assert precis.ask(Query("m", END, HOUR, 15)).status == 503
    newest.start()
    served(precis, newest, Query("m", END, HOUR, 15), headers={})


def test_an_unknown_answer_to_a_probe_forwards_everything(newest_loaded, shim_for, precis_for):
    def other_rate(call):
        status, headers, body = call.relay()
        if b"5961" in call.body:
            answer = json.loads(body)
            answer["data"]["result"][0]["value"][1] = "37"
            body = json.dumps(answer).encode()
        return status, headers, body

    shim = shim_for(newest_loaded)
    shim.on("/api/v1/query", other_rate)
    forwarded(precis_for(shim), newest_loaded, QUERY, "not recognised")


def test_without_the_upstreams_metrics_only_a_stated_lateness_is_served(newest_loaded, shim_for, precis_for):
    shim = shim_for(newest_loaded)
    shim.on("/metrics", lambda call: (404, {}, b""))
    forwarded(precis_for(shim), newest_loaded, QUERY, "--allowed-lateness")
    precis = precis_for(shim, "--allowed-lateness", "10m")
    served(precis, newest_loaded, QUERY, headers={})
    reused(precis, newest_loaded, QUERY, headers={})


def test_an_upstream_that_reads_from_another_is_forwarded(start, newest_loaded, precis_for):
    config = {"remote_read": [{"url": f"{newest_loaded.url}/api/v1/read", "read_recent": True}]}
    upstream = start(Prometheus(newest_loaded.version, config=config))
    forwarded(precis_for(upstream), upstream, QUERY, "remote_read")


def test_a_feature_that_changes_queries_is_forwarded(start, newest_loaded, precis_for):
    upstream = start(Prometheus(newest_loaded.version, "--enable-feature=exemplar-storage,promql-delayed-name-removal"))
    forwarded(precis_for(upstream), upstream, QUERY, "promql-delayed-name-removal")


def test_a_gateway_that_adds_a_tenants_matcher_is_forwarded(newest_loaded, shim_for, precis_for):
    def restrict(call):
        call.body = re.sub(rb"requests_total|precis_probe", rb"\g<0>%7Bjob%3D%22db%22%7D", call.body)
        return call.relay()

    shim = shim_for(newest_loaded)
    shim.respond = lambda call: restrict(call) if call.path.startswith("/api/v1/query") else call.relay()
    forwarded(precis_for(shim), shim, QUERY, "not recognised")

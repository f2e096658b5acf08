"""Templates give the same text as in a real Prometheus."""

import json
import math
import random
import re
import time

import pytest
from checks import eventually

from harness import sloth
from harness.ruling import Ruler, evaluating, label_set, rules_of
from harness.servers import PROMETHEUS, Prometheus

VALUES = [0, -0.0, 1, -1, 0.5, 0.00012345, 1.5e-7, 59.9999, 60, 999.95, 1024, 3661, 90061.5, -86400, 123456, 1234567]
VALUES += [1435065584.128, 1e21, 3e27, 1e-30, math.nan, math.inf, -math.inf]
TEXTS = [
    "",
    "db-1.example.org:9100",
    "[::1]:80",
    "10.0.0.1:80",
    "10.0.0.1",
    "a.b",
    "a:b:c",
    "éaß x_y o'neil ж",
    "43200",
]
TEXTS += ['<a href="x">&\\\n\t', "1h30m", "a1b 2c _d e..f", "a b/c?d=e&f~*"]

TEMPLATES = r"""
{{ $value }} {{ .Value }} {{ $.Value }} {{ $labels }} {{ .Labels.text }} {{ $labels.absent }}|{{ $labels.__name__ }}
{{ $externalLabels }} {{ .ExternalLabels.site }} {{ $externalURL }} {{ .ExternalURL }}
{{ externalURL }} {{ pathPrefix }}
{{ humanize $value }} {{ $value | humanize1024 }} {{ $value | humanizePercentage }} {{ humanize 12345 }}
{{ $value | humanizeDuration }}
{{ $value | humanizeTimestamp }}
{{ $labels.text | humanizeDuration }}
{{ $labels.text | parseDuration }}
{{ $labels.text | title }} {{ toUpper $labels.text }} {{ "ÀB" | toLower }} {{ safeHtml $labels.text }}
{{ stripPort $labels.text }} {{ stripDomain $labels.text }} {{ graphLink $labels.text }} {{ tableLink $labels.text }}
{{ html $labels.text }} {{ urlquery $labels.text 1 2 }}
{{ reReplaceAll "(.*):(?P<port>\\d+)" "${port}-$1-$1x-$$" $labels.text }} {{ reReplaceAll `a*` "_" $labels.text }}
{{ match "^\\d" $labels.text }} {{ if $labels.text | match "a" }}yes{{ else }}no{{ end }}
{{ match "(" $labels.text }}
{{ if gt $value 1.0 }}a{{ else if lt $value 0.0 }}b{{ else if eq $value 0.0 0.5 }}c{{ else }}d{{ end }}
{{ ge $value 1.0 }} {{ le $value 1.0 }} {{ ne $value 1.0 }} {{ lt $labels.text "b" }} {{ eq true false }} {{ gt 2 1 }}
{{ gt $value 1 }}
{{ and $value $labels.text }} {{ or $labels.text $value "x" }} {{ not $value }} {{ or 1 (first (query "absent_one")) }}
{{ "" | or $labels.text }} {{ "z" | and $labels.text }}
a {{- with $labels.text -}} b {{ . }} {{ $.Value }} {{- else with $value }} c {{ . }} {{ else -}} d {{- end }} e
{{/* a comment }} */}}a {{- /* trimmed */ -}} b {{-3}} {{ -3 -}} c {{ 1.0 }} {{ 1e3 }} {{ .5 }} {{ "}}" }} {{ `\n` }}
{{ range $name, $text := $labels }}{{ if eq $name "n" }}{{ continue }}{{ end }}{{ $name }}={{ $text }},{{ end }}
{{ range $labels }}{{ . }}{{ break }}{{ end }} {{ range 3 }}{{ . }}{{ end }} {{ range $n := 2 }}{{ $n }}{{ end }}
{{ $x := 1 }}{{ if $value }}{{ $x = 2 }}{{ $x := 3 }}{{ $x }}{{ end }}{{ $x }} {{ with $y := $value }}{{ $y }}{{ end }}
{{ len $labels }} {{ len $labels.text }} {{ index $labels "text" }} {{ index $labels "absent" }} {{ (print 1 2 "a" 3) }}
{{ slice $labels.text 2 }} {{ slice "abcdef" 1 3 }} {{ println 1 "a" $value }}
{{ with query "sum(gauge{n='2'})" }}{{ . | first | value | humanize }}{{ (first .).Value }}{{ end }}
{{ with printf "gauge{n='%s'}" $labels.n | query }}{{ . | first | label "text" }} {{ index . 0 }} {{ len . }}{{ end }}
{{ range $i, $s := query "gauge{n=~'1.'}" | sortByLabel "n" }}{{ $i }}:{{ $s.Labels.n }}={{ .Value }} {{ end }}
{{ range query "absent_one" }}a{{ else }}none{{ end }} {{ query "2" | first | value }} {{ query "absent_one" }}
{{ query "absent_one" | first }}
{{ query "1 +" }}
{{ $value.x }}
{{ .Absent }}
{{ title $value }}
{{ humanize }}
{{ printf "%d %s %.1f%% %f" $value $value $value 1 }} {{ printf "%s %s" "a" }} {{ printf "a" 1 "b" }} {{ printf "5%" }}
{{ printf "%v %q %s %t %z %é" $labels $labels $labels true 1 2 }} {{ $value | printf "%.2f" }} {{ printf "50% done" }}
""".strip().splitlines()


def random_formats(count):
    chance = random.Random(1)
    for _ in range(count):
        flags = "".join(chance.sample("+-0 ", chance.randrange(3)))
        sizes = chance.choice(["", "1", "9", "14"]) + chance.choice(["", "", ".", ".0", ".2", ".5", ".12"])
        format = f"%{flags}{sizes}{chance.choice('vvffgGeEdsqt')}"
        values = ["$value", "$labels.text", *([] if format.endswith("q") else ["-12", "0"])]
        yield " ".join(f'{{{{ printf "{format}" {value} }}}}' for value in values)


def published_templates():
    files = sloth.RULES.parent.glob("*.y*ml")
    lines = (line.split(": ", 1)[-1] for file in files for line in file.read_text().splitlines() if "{{" in line)
    return sorted(set(lines))


@pytest.mark.skipif(not PROMETHEUS["3"].exists(), reason="Prometheus 3 comes from Debian, by apt")
def test_templates_expand_as_in_prometheus(start):
    templates = [*TEMPLATES, *random_formats(150), *published_templates()]
    annotations = {f"a{index}": text for index, text in enumerate(templates)}

    def rules(name):
        rule = {"alert": name, "expr": "gauge", "annotations": annotations}
        return json.dumps({"groups": [{"name": "templates", "rules": [rule]}]}, ensure_ascii=False)

    url = "https://metrics.example.org/prometheus"
    prometheus = Prometheus("3", f"--web.external-url={url}", "--web.route-prefix=/")
    start(evaluating(prometheus, rules("Theirs"), "500ms", external_labels={"site": "north"}))
    labels = [{"__name__": "gauge", "n": str(n), "text": TEXTS[n % len(TEXTS)]} for n in range(len(VALUES))]
    prometheus.write(*((one, [(time.time() - 1, value)]) for one, value in zip(labels, VALUES, strict=True)))
    flags = ["--rules-interval=500ms", f"--external-url={url}", "--external-label=site=north"]
    ruler = start(Ruler(prometheus.url, rules("Ours"), *flags))
    eventually(lambda: all(len(rule["alerts"]) == len(VALUES) for rule in ruler.rules() + rules_of(prometheus)), 120)

    def texts(rule):
        """The wording of an error is each server's own."""
        return {
            (annotations[name], alert["value"], label_set(alert["labels"] | {"alertname": ""})): re.sub(
                r"(?s)^<error expanding template: .*", "<error>", text
            )
            for alert in rule["alerts"]
            for name, text in alert["annotations"].items()
        }

    ours, theirs = texts(*ruler.rules()), texts(*rules_of(prometheus))
    assert len(theirs) == len(set(templates)) * len(VALUES)
    # Where a duration overflows 64 bits, Prometheus prints nonsense and precis an error.
    theirs = {key: "<error>" if "-106751991167300d" in text else text for key, text in theirs.items()}
    wrong = {
        key[0]: f"{key[1]} gives {ours.get(key)!r}, not {text!r}"
        for key, text in theirs.items()
        if ours.get(key) != text
    }
    assert not wrong, "\n".join(f"{template[:60]}: {cause}" for template, cause in wrong.items())

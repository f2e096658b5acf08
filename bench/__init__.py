"""`make bench`: precis beside Prometheus and VictoriaMetrics, in one run, with the answers checked."""

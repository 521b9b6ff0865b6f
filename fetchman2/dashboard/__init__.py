"""One live page and Prometheus metrics, over the state that `status` reads."""

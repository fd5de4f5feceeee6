"""The switches that keep Flower and Ray from contacting anyone."""

FLOWER_ENVIRONMENT = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def routing_environment(proxy: str | None) -> dict[str, str]:
    """Sends gRPC through `proxy` alone, whatever the shell has set."""
    return {
        "grpc_proxy": proxy or "",
        "no_grpc_proxy": "",
        # gRPC's own resolver asks name servers directly, past the machine's settings.
        "GRPC_DNS_RESOLVER": "native",
        "GRPC_VERBOSITY": "NONE",
    }

"""The environment variables that keep libraries from sending usage data."""

# Any process of xbench's may import these libraries, if only through the user's code.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}

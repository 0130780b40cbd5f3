"""Write the files that are derived from the code: three reference pages and the suite schema."""

import json
from pathlib import Path

from scripts.api_pages import plugin_api, python_api
from scripts.ops_page import ops_page
from xbench.plugin.discovery import Plugins
from xbench.spec.schema import suite_schema

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "reference"


def generated() -> dict[Path, str]:
    """Return the contents that each generated file should have."""
    plugins = Plugins()
    return {
        REFERENCE / "ops.md": ops_page(plugins),
        REFERENCE / "python-api.md": python_api(),
        REFERENCE / "plugin-api.md": plugin_api(),
        ROOT / "suites" / "schema.json": json.dumps(suite_schema(plugins.ops), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)

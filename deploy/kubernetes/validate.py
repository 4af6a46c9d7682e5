"""Check the manifests against the real schemas: python validate.py CRD_FOLDER

CRD_FOLDER holds the operator's custom resource definitions. Needs: pip install kubernetes-validate
"""

import sys
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate
import yaml

KUBERNETES = "1.33"


def closed(schema: Any) -> Any:
    """Kubernetes drops unknown fields of a custom resource in silence, so make them errors."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def main(folder: Path) -> None:
    definitions = [yaml.safe_load(path.read_text())["spec"] for path in folder.glob("*.yaml")]
    schemas = {one["names"]["kind"]: one["versions"][0]["schema"]["openAPIV3Schema"] for one in definitions}
    for path in sorted(Path(__file__).parent.glob("*.yaml")):
        for manifest in yaml.safe_load_all(path.read_text()):
            if manifest["apiVersion"].startswith("kubernetes.dask.org/"):
                jsonschema.Draft4Validator(closed(schemas[manifest["kind"]]["properties"]["spec"])).validate(
                    manifest["spec"]
                )
            else:
                kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
            print(f"{path.name}: {manifest['kind']} {manifest['metadata']['name']} is valid")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

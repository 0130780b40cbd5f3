"""Turn an ONNX file or a live model (the source) into a suite, and check that both agree.

1. The source is recorded as steps: plain ops in the source's own axes, with the values of one
   forward pass. The `onnx_*` modules do this for ONNX, and a plugin's exporter for a live model.
2. `patterns` and `spelling` rewrite the steps into ones that a suite has layers for.
3. `rules` and `layer_rules` translate each step to layers, which `drafting` collects.
4. `naming` and `writing` turn the layers into YAML.
5. `proof` and `gradients` run that YAML, and compare its results with the source's.

`conversion` runs these stages in order.
"""

"""One file per model; `settings.MODELS` names them."""

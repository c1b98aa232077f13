"""One file per model; `next_location.settings.MODELS` names them."""

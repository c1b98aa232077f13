"""ray job submit -- python ray_train/train.py CONFIG [key=value ...]"""

from mobility.cli import app

app("train")

"""ray job submit -- python ray_train/study.py CONFIG [key=value ...]"""

from mobility.cli import app

app("trials")

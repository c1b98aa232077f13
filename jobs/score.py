"""spark-submit [options] jobs/score.py CONFIG [--model URI] [--top K | --hour TIME ...] [key=value ...]"""

from mobility.cli import app

app("score")

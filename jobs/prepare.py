"""spark-submit [options] jobs/prepare.py CONFIG [key=value ...]"""

from mobility.cli import app

app("prepare")

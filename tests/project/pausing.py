"""pausing.py MOMENT COUNT COMMAND...: runs `mobility`, and waits to be signalled at the COUNTth such moment.

A moment is a pattern for a line of output, or for a file that is about to be put in place.
"""

import re
import signal
import sys
import threading
import time

from mobility.cli import app

moment, left = sys.argv.pop(1), int(sys.argv.pop(1))
write = sys.stderr.write


def note(event):
    global left
    if re.search(moment, event) and (left := left - 1) == 0:
        print("paused", flush=True)
        if threading.current_thread() is threading.main_thread():  # Ray's epochs come on another, and never end here
            time.sleep(600)


signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
sys.stderr.write = lambda text: (write(text), note(text))[0]
sys.addaudithook(lambda event, arguments: event == "os.rename" and note(str(arguments[1])))
app()

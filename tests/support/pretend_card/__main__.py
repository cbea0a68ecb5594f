import runpy
import sys

from tests.support.pretend_card import plug_in, why_not

if reason := why_not():
    sys.exit(reason)
plug_in()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

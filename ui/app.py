"""The console: `streamlit run ui/app.py [TARGET...]`. Its settings are in .streamlit/ beside this file."""

import sys
from pathlib import Path

from ui.console.page import show

# Streamlit puts this folder first, where `backend` or `cli` would hide a library of that name.
if (folder := str(Path(__file__).parent)) in sys.path:
    sys.path.remove(folder)

show(sys.argv[1:] if Path(sys.argv[0]).resolve() == Path(__file__).resolve() else [])

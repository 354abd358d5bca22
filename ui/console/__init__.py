"""The Streamlit console. `turns` and `outline` make a view model of events; the rest draws it."""

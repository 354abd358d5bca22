"""Sends the requests of ddgs and yfinance to the stand-ins of `tests.support.services`.

Python runs this file at start-up when its folder is on PYTHONPATH. Both libraries use native HTTP
clients and fixed hosts, so each is patched, but only once it is imported: they are slow to load.
"""

import importlib.machinery
import os
import sys

URL_VARIABLE = "STAND_IN_SERVICES_URL"
CACHE_VARIABLE = "STAND_IN_SERVICES_CACHE"


def _local(url):
    # With no stand-in running this raises, so that a late retry cannot reach the real service.
    return f"{os.environ[URL_VARIABLE]}/{url.partition('://')[2]}"


def _patch_ddgs(module):
    request = module.HttpClient.request
    module.HttpClient.request = lambda self, method, url, **more: request(self, method, _local(url), **more)


def _patch_yfinance(module):
    request = module.YfData._make_request
    module.YfData._make_request = lambda self, url, *args, **more: request(self, _local(url), *args, **more)
    module.YfData._get_cookie_and_crumb = lambda self, timeout: (None, "basic")
    module.cache.set_cache_location(os.environ[CACHE_VARIABLE])  # Not the developer's own cache.


_waiting = {"ddgs.http_client": _patch_ddgs, "yfinance.data": _patch_yfinance}


class _PatchOnImport:
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _waiting else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                execute(module)
                _waiting.pop(name)(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def install():
    for name in [name for name in _waiting if name in sys.modules]:
        _waiting.pop(name)(sys.modules[name])
    if not any(isinstance(finder, _PatchOnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PatchOnImport())


if __name__ == "sitecustomize" and URL_VARIABLE in os.environ:
    install()

"""Serves a folder on the loopback interface, as S3 and as a web server would.

It prints its port, and ends when its standard input does. `/sent` gives the bytes and
the requests since it was last asked.
"""

import asyncio
import socket
import sys
from pathlib import Path

from aiohttp import web

LATENCY = 0.030


async def serve(folder):
    sent = {"bytes": 0, "requests": 0}

    async def tell(request):
        reply = web.json_response(sent)
        sent.update(bytes=0, requests=0)
        return reply

    async def get(request):
        await asyncio.sleep(LATENCY)
        file = folder / request.match_info["name"]
        if not file.is_file():
            raise web.HTTPNotFound()
        sent["requests"] += 1
        if request.method == "GET":
            sent["bytes"] += len(range(file.stat().st_size)[request.http_range])
        return web.FileResponse(file)

    app = web.Application()
    app.add_routes([web.get("/sent", tell), web.get("/{name:.+}", get)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await web.SockSite(runner, listener).start()
        print(listener.getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))

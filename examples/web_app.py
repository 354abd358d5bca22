"""A refund desk inside a FastAPI application. Run it with `uvicorn examples.web_app:app`."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from graphtroupe import Agent, AsyncStream, Context, Result, Sequential, Session, Tool, build
from graphtroupe.errors import BusyError, ReplyWithdrawnError, UsageError

USERS = {"ann-token": "ann", "bob-token": "bob"}  # Put your own sign-in here.


@dataclass
class Orders:
    """Stands for your database."""

    owners: dict[int, str] = field(default_factory=lambda: {1: "ann", 2: "bob"})
    refunds: dict[str | None, int] = field(default_factory=dict)


def refund(order: int, context: Context) -> str:
    """Refund one of the customer's orders."""
    orders: Orders = context.deps
    if orders.owners.get(order) != context.user:
        return "This customer has no such order."
    context.progress(f"Refunding order {order}")
    orders.refunds[context.call_id] = order  # A call that is repeated after a crash has the same id.
    return "Refunded."


clerk = Agent(
    "clerk", "Do what the customer asks, and note what you did.", tools=[Tool(refund, approval=True)]
)
writer = Agent("writer", "Tell the customer what the clerk did.")  # It has no tools, so it streams live.
graph = build(Sequential("desk", [clerk, writer]))

app = FastAPI()
app.state.orders = Orders()
app.state.model = None  # The one in the settings.


def open_chat(chat: str, token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Session:
    if (user := USERS.get(token.credentials)) is None:
        raise HTTPException(401)
    # With the user in the thread's id, nobody can name another's conversation, or take its name.
    return Session(graph, f"{user}/{chat}", user=user, deps=app.state.orders, model=app.state.model)


Chat = Annotated[Session, Depends(open_chat)]


class Message(BaseModel):
    id: str
    """The client makes it up, and sends it again with each retry."""
    text: str


class Resume(BaseModel):
    answers: dict[str, bool] = {}
    """By call id, so that a second click cannot approve the next call."""


@app.post("/chats/{chat}/messages")
async def send(session: Chat, message: Message) -> StreamingResponse:
    return await respond(session.astream(message.text, id=message.id))


@app.post("/chats/{chat}/resume")
async def resume(session: Chat, body: Resume) -> StreamingResponse:
    return await respond(session.astream_resume(answers=body.answers))


@app.get("/chats/{chat}")
def last_turn(session: Chat) -> dict[str, Any]:
    if (result := session.result()) is None:
        raise HTTPException(404)
    return public(result)


@app.exception_handler(UsageError)
@app.exception_handler(BusyError)
def refused(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, BusyError) else 400)


async def respond(stream: AsyncStream) -> StreamingResponse:
    await anext(stream, None)  # A refusal raises here, while it can still be an HTTP status.
    return StreamingResponse(server_sent_events(stream), media_type="text/event-stream")


async def server_sent_events(stream: AsyncStream) -> AsyncIterator[str]:
    """A client that disconnects cancels this, which stops the turn. `/resume` goes on with it."""
    try:
        async for piece in stream.reply_text(progress=True):
            yield event("text", piece) if isinstance(piece, str) else event("progress", piece.label)
    except ReplyWithdrawnError:
        yield event("withdrawn", None)
    yield event("end", public(stream.result))


def public(result: Result) -> dict[str, Any]:
    """Without the keys and the error's text, which are not written for a customer."""
    approvals = [{"id": call.call, "name": call.name, "args": call.args} for call in result.approvals]
    return {
        "status": result.status,
        "reply": result.reply,
        "question": result.question,
        "approvals": approvals,
    }


def event(name: str, data: Any) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"

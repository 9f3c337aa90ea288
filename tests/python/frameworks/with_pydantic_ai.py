import os

import world
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

provider = OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="none")
desk = Agent(OpenAIChatModel("scripted", provider=provider), instructions="Be fair")


@desk.tool_plain
def lookup(order: str) -> dict:
    """Finds an order."""
    return world.look_up(order)


@desk.tool_plain
def refund(order: str, amount: float) -> dict:
    """Pays an order back."""
    return world.pay_back(order, amount)


def support(ticket: dict) -> str:
    answer = desk.run_sync(ticket["id"]).output
    world.pause(ticket["id"], "at_the_end")
    return answer

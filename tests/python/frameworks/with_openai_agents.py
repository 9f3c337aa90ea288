import os

import world
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)
client = AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key="none")


@function_tool
def lookup(order: str) -> dict:
    """Finds an order."""
    return world.look_up(order)


@function_tool
def refund(order: str, amount: float) -> dict:
    """Pays an order back."""
    return world.pay_back(order, amount)


model = OpenAIChatCompletionsModel("scripted", client)
desk = Agent(name="desk", instructions="Be fair", model=model, tools=[lookup, refund])


def support(ticket: dict) -> str:
    answer = Runner.run_sync(desk, ticket["id"]).final_output
    world.pause(ticket["id"], "at_the_end")
    return answer

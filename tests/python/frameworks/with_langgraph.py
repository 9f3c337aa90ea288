import os

import world
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph import prebuilt
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(model="scripted", base_url=os.environ["MODEL_URL"], api_key="none")


@tool
def lookup(order: str) -> dict:
    """Finds an order."""
    return world.look_up(order)


@tool
def refund(order: str, amount: float) -> dict:
    """Pays an order back."""
    return world.pay_back(order, amount)


tools = [lookup, refund]
with_tools = model.bind_tools(tools)
graph = StateGraph(MessagesState)
graph.add_node("think", lambda state: {"messages": [with_tools.invoke(state["messages"])]})
graph.add_node("tools", prebuilt.ToolNode(tools))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", prebuilt.tools_condition)
graph.add_edge("tools", "think")
desk = graph.compile()


def support(ticket: dict) -> str:
    answer = desk.invoke({"messages": [("user", ticket["id"])]})["messages"][-1].content
    world.pause(ticket["id"], "at_the_end")
    return answer

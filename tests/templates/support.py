from trunkline.templates.deployment import Deployment

TYPE = "Microsoft.ServiceBus/namespaces"


def evaluate(expression, **sections):
    template = {"resources": [], "outputs": {"x": {"value": f"[{expression}]"}}, **sections}
    return Deployment(template).outputs()["x"]["value"]


def queue(name="ns/q", **fields):
    return {"type": f"{TYPE}/queues", "name": name, **fields}


def module(template, name="m", scope="inner", **parameters):
    properties = {
        "expressionEvaluationOptions": {"scope": scope},
        "parameters": {name: {"value": value} for name, value in parameters.items()},
        "template": template,
    }
    return {"type": "Microsoft.Resources/deployments", "name": name, "properties": properties}

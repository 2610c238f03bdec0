from trunkline.templates.deployment import Deployment

TYPE = "Microsoft.ServiceBus/namespaces"


def evaluate(expression, **sections):
    template = {"resources": [], "outputs": {"x": {"value": f"[{expression}]"}}, **sections}
    return Deployment(template).outputs()["x"]["value"]


def queue(name="ns/q", **fields):
    return {"type": f"{TYPE}/queues", "name": name, **fields}


def by_tier(name="ns"):
    """A module whose queue asks an existing namespace for its tier, as Azure's own modules do."""
    size = "[if(equals(reference('bus', 'v', 'full').sku.name, 'Premium'), 2048, null())]"
    resources = {
        "bus": {"existing": True, "type": TYPE, "name": name},
        "queue": queue(f"{name}/q", properties={"maxMessageSizeInKilobytes": size}),
    }
    return module({"languageVersion": "2.0", "resources": resources})


def module(template, name="m", scope="inner", **parameters):
    properties = {
        "expressionEvaluationOptions": {"scope": scope},
        "parameters": {name: {"value": value} for name, value in parameters.items()},
        "template": template,
    }
    return {"type": "Microsoft.Resources/deployments", "name": name, "properties": properties}

from trunkline.amqp.message import Message, Properties, data_body, read_data


def encoded(*bodies, **properties):
    return [
        Message(properties=Properties(**properties), body=data_body(b)).encode() for b in bodies
    ]


def bodies(received):
    return [read_data(each.message.body) for each in received]


async def take(receiver, count):
    taken = []
    while len(taken) < count:
        more = await receiver.receive(count - len(taken), timeout_s=60)
        assert more, f"Only {len(taken)} of {count} messages came"
        taken += more
    return taken

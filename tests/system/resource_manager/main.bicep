param location string = resourceGroup().location
param queues array = ['invoices', 'refunds']
param withAudit bool = true

resource bus 'Microsoft.ServiceBus/namespaces@2022-10-01-preview' = {
  name: 'shop-bus'
  location: location
  sku: { name: 'Standard' }

  resource sender 'AuthorizationRules' = {
    name: 'sender'
    properties: { rights: ['Send'] }
  }
}

resource work 'Microsoft.ServiceBus/namespaces/queues@2022-10-01-preview' = [
  for name in queues: {
    parent: bus
    name: name
    properties: { lockDuration: 'PT2M' }
  }
]

resource audit 'Microsoft.ServiceBus/namespaces/queues@2022-10-01-preview' = if (withAudit) {
  parent: bus
  name: 'audit'
}

module prices 'topic.bicep' = {
  name: 'prices'
  params: { namespace: bus.name, name: 'prices', subscriptions: [{ name: 'large', sql: 'amount > 100' }] }
}

output endpoint string = prices.outputs.endpoint
#disable-next-line outputs-should-not-contain-secrets
output secret string = bus::sender.listKeys().primaryKey

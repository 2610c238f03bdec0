param namespace string
param name string
param subscriptions array

resource bus 'Microsoft.ServiceBus/namespaces@2022-10-01-preview' existing = {
  name: namespace
}

resource topic 'Microsoft.ServiceBus/namespaces/topics@2022-10-01-preview' = {
  parent: bus
  name: name
  properties: { defaultMessageTimeToLive: 'P14D' }
}

resource each 'Microsoft.ServiceBus/namespaces/topics/subscriptions@2022-10-01-preview' = [
  for subscription in subscriptions: {
    parent: topic
    name: subscription.name
    properties: { clientAffineProperties: {}, isClientAffine: false, forwardTo: '' }
  }
]

resource rules 'Microsoft.ServiceBus/namespaces/topics/subscriptions/rules@2022-10-01-preview' = [
  for (subscription, index) in subscriptions: if (length(subscription) > 1) {
    parent: each[index]
    name: 'only'
    properties: contains(subscription, 'sql')
      ? { filterType: 'SqlFilter', sqlFilter: { sqlExpression: subscription.sql } }
      : { filterType: 'CorrelationFilter', correlationFilter: { properties: { city: subscription.city } } }
  }
]

output name string = topic.name
output timeToLive string = topic.properties.defaultMessageTimeToLive
output endpoint string = bus.properties.serviceBusEndpoint

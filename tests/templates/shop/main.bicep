// A shop's infrastructure, with what real files have besides Service Bus.
import { subscriptionType, queueName } from 'shared.bicep'

@allowed(['test', 'prod'])
param stage string
param location string = resourceGroup().location
param withAudit bool = true
param deliveries int?
@secure()
param databasePassword string
param subscriptions subscriptionType[] = [
  { name: 'large', sql: 'amount > 10000' }
  { name: 'paris', city: 'Paris' }
  { name: 'all' }
]

var queues = [
  { name: 'orders', sessions: true }
  { name: 'invoices' }
  { name: 'legacy', retired: true }
]
var liveQueues = filter(queues, queue => !(queue.?retired ?? false))
var regional = [for region in ['eu', 'us']: { name: region, sql: 'region = \'${toUpper(region)}\'' }]

resource bus 'Microsoft.ServiceBus/namespaces@2022-10-01-preview' = {
  name: 'shop-${uniqueString(resourceGroup().id)}'
  location: location
  sku: { name: stage == 'prod' ? 'Premium' : 'Standard' }
  properties: { minimumTlsVersion: '1.2' }

  resource failures 'queues' = {
    name: 'shop~failures'

    resource reader 'authorizationRules' = {
      name: 'reader'
      properties: { rights: ['Listen'] }
    }
  }

  resource sender 'AuthorizationRules' = {
    name: 'sender'
    properties: { rights: ['Send'] }
  }
}

@batchSize(1)
resource work 'Microsoft.ServiceBus/namespaces/queues@2022-10-01-preview' = [
  for queue in liveQueues: {
    parent: bus
    name: queueName(stage, queue.name)
    properties: {
      lockDuration: 'PT${stage == 'prod' ? 5 : 1}M'
      requiresSession: queue.?sessions ?? false
      maxDeliveryCount: deliveries
      forwardDeadLetteredMessagesTo: bus::failures.name
    }
  }
]

module prices 'topic.bicep' = {
  name: '${deployment().name}-prices'
  params: {
    namespace: bus.name
    name: 'prices'
    subscriptions: concat(subscriptions, regional)
  }
}

resource audit 'Microsoft.ServiceBus/namespaces/queues@2022-10-01-preview' = if (withAudit) {
  parent: bus
  name: 'audit'
  properties: { defaultMessageTimeToLive: prices.outputs.timeToLive, forwardTo: prices.outputs.name }
}

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' existing = {
  name: 'shop-vault'
}

resource secrets 'Microsoft.KeyVault/vaults/secrets@2023-07-01' = {
  parent: vault
  name: 'bus'
  properties: { value: '${bus::sender.listKeys().primaryConnectionString}${databasePassword}' }
}

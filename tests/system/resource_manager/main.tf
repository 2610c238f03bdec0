# As it would be written for Azure. Only the environment says where to go.
provider "azurerm" {
  features {}
}

resource "azurerm_resource_group" "shop" {
  name     = "shop"
  location = "West Europe"
  tags     = { team = "shop" }
}

resource "azurerm_servicebus_namespace" "bus" {
  name                = "shop-bus"
  resource_group_name = azurerm_resource_group.shop.name
  location            = azurerm_resource_group.shop.location
  sku                 = "Standard"
  tags                = { stage = "test" }

  network_rule_set {
    trusted_services_allowed = true
  }
}

resource "azurerm_servicebus_queue" "failures" {
  name         = "shop~failures"
  namespace_id = azurerm_servicebus_namespace.bus.id
}

resource "azurerm_servicebus_queue" "orders" {
  name                              = "orders"
  namespace_id                      = azurerm_servicebus_namespace.bus.id
  lock_duration                     = "PT0M30S"
  default_message_ttl               = "PT48H"
  partitioning_enabled              = true
  max_size_in_megabytes             = 2048
  requires_duplicate_detection      = true
  forward_dead_lettered_messages_to = azurerm_servicebus_queue.failures.name
}

resource "azurerm_servicebus_topic" "events" {
  name         = "events"
  namespace_id = azurerm_servicebus_namespace.bus.id
}

resource "azurerm_servicebus_subscription" "audit" {
  name               = "audit"
  topic_id           = azurerm_servicebus_topic.events.id
  max_delivery_count = 3
  forward_to         = azurerm_servicebus_queue.orders.name
}

resource "azurerm_servicebus_subscription_rule" "large" {
  name            = "large"
  subscription_id = azurerm_servicebus_subscription.audit.id
  filter_type     = "SqlFilter"
  sql_filter      = "amount > 100"
  action          = "SET large = TRUE"
}

resource "azurerm_servicebus_subscription_rule" "paris" {
  name            = "paris"
  subscription_id = azurerm_servicebus_subscription.audit.id
  filter_type     = "CorrelationFilter"

  correlation_filter {
    label      = "order"
    properties = { city = "Paris" }
  }
}

resource "azurerm_servicebus_namespace_authorization_rule" "sender" {
  name         = "sender"
  namespace_id = azurerm_servicebus_namespace.bus.id
  send         = true
}

resource "azurerm_servicebus_queue_authorization_rule" "reader" {
  name     = "reader"
  queue_id = azurerm_servicebus_queue.orders.id
  listen   = true
}

resource "azurerm_servicebus_topic_authorization_rule" "owner" {
  name     = "owner"
  topic_id = azurerm_servicebus_topic.events.id
  listen   = true
  send     = true
  manage   = true
}

data "azurerm_client_config" "me" {}

data "azurerm_servicebus_namespace" "bus" {
  name                = azurerm_servicebus_namespace.bus.name
  resource_group_name = azurerm_resource_group.shop.name
  depends_on          = [azurerm_servicebus_namespace.bus]
}

data "azurerm_servicebus_queue" "legacy" {
  name         = "legacy"
  namespace_id = data.azurerm_servicebus_namespace.bus.id
}

output "found" {
  sensitive = true
  value = {
    client     = data.azurerm_client_config.me.client_id
    root       = data.azurerm_servicebus_namespace.bus.default_primary_connection_string
    deliveries = data.azurerm_servicebus_queue.legacy.max_delivery_count
    sender     = azurerm_servicebus_namespace_authorization_rule.sender.primary_connection_string
  }
}

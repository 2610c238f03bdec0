"""Kombu's Azure Service Bus transport, for Celery too, opened with a connection string.

Kombu's own URLs can name neither a namespace without TLS nor a certificate authority.
"""

from azure.servicebus.management import ServiceBusAdministrationClient
from kombu.transport import azureservicebus
from kombu.utils.objects import cached_property


class Channel(azureservicebus.Channel):
    def _try_parse_connection_string(self):
        self._connection_string = self.transport_options["connection_string"]

    @cached_property
    def queue_mgmt_service(self):
        return ServiceBusAdministrationClient.from_connection_string(
            self._connection_string, connection_verify=self.transport_options["ca_file"]
        )


class Transport(azureservicebus.Transport):
    Channel = Channel
    can_parse_url = False

# Needs CARRIER_URL, CARRIER_PASSWORD, and a queue named carrier.bookings.
name: shipments-to-carrier
source: Warehouse
destination: Carrier
operation: book-shipment
from:
  queue: carrier.shipments
  format: xml
ids:
  business: body.shipment['@number']
steps:
  - validate: schemas/shipment.xsd
  - template: templates/book-shipment.xml
to:
  http:
    url: "${CARRIER_URL}/booking"
    headers: {SOAPAction: '"urn:carrier:BookShipment"'}
    auth: {basic: {username: warehouse, password: "${CARRIER_PASSWORD}"}}
    idempotent: false            # a second call books a second lorry
  reply: {amqp: {queue: carrier.bookings}}
classify:
  - {status: 503, as: unavailable}   # the carrier's 503 means that it has booked nothing

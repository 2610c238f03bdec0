@export()
type subscriptionType = {
  name: string
  sql: string?
  city: string?
}

@export()
func queueName(stage string, name string) string => '${stage}.${name}'

using 'main.bicep'

param stage = 'prod'
param deliveries = 2 + 2
param databasePassword = 'unused'

apiVersion: v2
name: outboard
description: GPU operators that live outside the framework, as a service or beside a training Job
version: 0.1.0
appVersion: 0.1.0

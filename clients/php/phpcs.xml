<?xml version="1.0"?>
<ruleset name="binsweep">
    <file>.</file>
    <file>../../tests/clients/recipes/laravel</file>
    <arg name="extensions" value="php"/>
    <rule ref="PSR12"/>
    <rule ref="Generic.PHP.RequireStrictTypes"/>
    <!-- These are programs of one file each. -->
    <rule ref="PSR1">
        <exclude-pattern>/(agent|bench|bootstrap|page|shop)\.php$</exclude-pattern>
    </rule>
</ruleset>
